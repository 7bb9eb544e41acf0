name: ascend-hil
description: Run verl on simulated Ascend A2, A3 and A5, with a job summary, JUnit and reports

inputs:
  verl:
    description: The verl checkout to test. Without it, the stack's own release is tested
    default: ""
  base:
    description: A commit of that checkout whose failures are excused
    default: ${{ github.event.pull_request.base.sha }}
  stack:
    description: current or pinned
    default: current
  python-version:
    description: 3.11 or 3.12
    default: "3.11"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        STACK: ${{ inputs.stack }}
        VERL: ${{ inputs.verl }}
        BASE: ${{ inputs.base }}
        OUT: ${{ runner.temp }}/ascend-hil-${{ inputs.stack }}
      run: '"$GITHUB_ACTION_PATH/.ci/action"'

    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ascend-hil-${{ inputs.stack }}-py${{ inputs.python-version }}
        path: ${{ runner.temp }}/ascend-hil-${{ inputs.stack }}
