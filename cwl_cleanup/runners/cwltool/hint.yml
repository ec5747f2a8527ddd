$base: "https://cwl-cleanup.invalid/hints#"
$graph:
  - name: Cleanup
    type: record
    documentRoot: true
    doc: >-
      How cwl-cleanup ends a step. On a workflow, it applies to each of its steps.
      A time is a number of seconds, or a text such as "30s" or "2m".
    fields:
      - name: grace
        type: ["null", int, double, string]
        doc: The time from the notify signal to KILL.
      - name: signal
        type: ["null", int, string]
        doc: The notify signal, by name or number.
      - name: linger
        type: ["null", int, double, string]
        doc: How long the leftovers of a finished step may be idle before they are ended.
      - name: spare
        type: ["null", string, {type: array, items: string}]
        doc: Names or patterns of shared daemons to leave running.
      - name: teardown
        type: ["null", {type: array, items: string}]
        doc: >-
          A command and its arguments, run once, with no shell, in the step's directory, however
          the step ends. The arguments may hold CWL expressions.
      - name: teardown_timeout
        type: ["null", int, double, string]
        doc: The time limit of the teardown command.
