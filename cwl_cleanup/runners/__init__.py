"""The only code that imports or patches cwltool, cwl-utils or Toil.

It runs in the runner's process. `needs/` lists the patches, and all that they rely on. They are
checked and applied when the runner is imported, and every patch does nothing outside a run.
"""

MAIN_MODULES = {"cwltool": "cwltool.main", "toil": "toil.cwl.cwltoil"}
