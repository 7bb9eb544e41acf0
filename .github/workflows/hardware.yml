name: Hardware

# No pull_request trigger: only people with write access can put code on the lab's runners.
on:
  workflow_dispatch:
    inputs:
      generation:
        type: choice
        options: [a2, a3, a5]
      stack:
        description: Require this stack's pins, such as verl-0.9.1-a5
        type: string

permissions:
  contents: read

jobs:
  lab:
    if: github.event.repository.fork == false
    # A runner inside the vendor image, with CANN's set_env.sh sourced and this project's dependencies installed.
    runs-on: [self-hosted, "ascend-${{ inputs.generation }}"]
    timeout-minutes: 240
    env:
      GENERATION: ${{ inputs.generation }}
      STACK: ${{ inputs.stack }}
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m ascend_hil doctor
      - id: checks
        run: >-
          python3 -m ascend_hil run --node=real -m "$GENERATION" --level=standard ${STACK:+"--stack=$STACK"}
          --junitxml=reports/runs/junit.xml
      - if: ${{ !cancelled() && steps.checks.outcome != 'skipped' }}
        run: python3 -m ascend_hil pack reports/latest -o "$RUNNER_TEMP/run.zip"
      - if: ${{ !cancelled() && steps.checks.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with:
          name: ascend-hil-${{ inputs.generation }}
          path: |
            ${{ runner.temp }}/run.zip
            reports/runs/junit.xml
      - if: ${{ !cancelled() && steps.checks.outcome != 'skipped' }}
        run: >-
          python3 -m ascend_hil gate reports/latest --policy=.github/hardware-policy.toml --generation="$GENERATION"
          --summary="$GITHUB_STEP_SUMMARY"
