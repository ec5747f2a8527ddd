cwlVersion: v1.2
class: CommandLineTool
doc: The least that a step can do and still prove that it ran.
inputs:
  mark: {type: string, inputBinding: {}}
outputs: []
baseCommand: touch
