tools:
  - class_name: ascend_hil.job.tools.Shout
    config: {type: native}
    tool_schema:
      type: function
      function:
        name: shout
        description: Repeats a text in capitals.
        parameters: {type: object, properties: {text: {type: string}}, required: [text]}
