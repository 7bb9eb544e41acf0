name: Hardware

# No pull_request trigger: only people with write access can put code on the lab's runners.
on:
  workflow_dispatch:
    inputs:
      generation:
        type: choice
        options: [a2, a3, a5]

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
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m ascend_hil doctor
      - run: python3 -m ascend_hil run --node real -m "$GENERATION" -n auto --junitxml=reports/runs/junit.xml
      - if: ${{ !cancelled() }}
        run: python3 -m ascend_hil pack reports/latest -o "$RUNNER_TEMP/run.zip"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ascend-hil-${{ inputs.generation }}
          path: |
            ${{ runner.temp }}/run.zip
            reports/runs/junit.xml
      - if: ${{ !cancelled() }}
        run: python3 -m ascend_hil gate reports/latest --generation "$GENERATION" --summary "$GITHUB_STEP_SUMMARY"
