name: ascend-hil
description: Say what a change to verl breaks on simulated Ascend A2, A3 and A5, with a job summary, JUnit and a page

inputs:
  verl:
    description: The verl checkout to test. Without it, the stack's own release is tested
    default: ""
  base:
    description: The commit to review it against; by default, the one that the pull request builds on. Without one, every check runs
    default: ${{ github.event.pull_request.base.sha }}
  level:
    description: quick, standard or full. Without it, a review chooses from every level, and a whole run is at standard
    default: ""
  areas:
    description: The areas that a review chooses from, such as "fsdp, transfer". Without it, all
    default: ""
  stack:
    description: current, pinned or image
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

    - id: home
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        echo "path=$(pwd -P)" >> "$GITHUB_OUTPUT"
        # With the system's release, since the cache holds programs that were compiled for it.
        pins=$(find /etc/os-release pyproject.toml requirements ascend_hil/data/stacks.toml mocks -xtype f | sort | xargs cat | sha256sum)
        echo "pins=${pins:0:16}" >> "$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v4
      with:
        key: ascend-hil-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ inputs.stack }}-${{ steps.home.outputs.pins }}
        path: |
          ${{ steps.home.outputs.path }}/.venv*
          ${{ steps.home.outputs.path }}/.tools
          ~/.cache/ascend-hil

    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        STACK: ${{ inputs.stack }}
        VERL: ${{ inputs.verl }}
        BASE: ${{ inputs.base }}
        LEVEL: ${{ inputs.level }}
        AREAS: ${{ inputs.areas }}
        OUT: ${{ runner.temp }}/ascend-hil-${{ inputs.stack }}
      run: '"$GITHUB_ACTION_PATH/.ci/action"'

    # Also after a failing review. The installer finishes an environment that is only half built.
    - if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v4
      with:
        key: ${{ steps.cache.outputs.cache-primary-key }}
        path: |
          ${{ steps.home.outputs.path }}/.venv*
          ${{ steps.home.outputs.path }}/.tools
          ~/.cache/ascend-hil

    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ascend-hil-${{ inputs.stack }}-py${{ inputs.python-version }}
        path: ${{ runner.temp }}/ascend-hil-${{ inputs.stack }}
