name: samecase
description: The release gate for LLM agents. Checks a change against its merge base.
branding:
  icon: check-square
  color: green

inputs:
  suite:
    description: The suite file or its folder.
    default: samecase.toml
  command:
    description: How to start samecase beside the agent's libraries, such as `uv run samecase`.
    default: samecase
  baseline:
    description: A variant, `approved`, `git:REF` or a results file. Left out, the merge base.
    default: ""
  candidate:
    description: The same, for the new version.
    default: candidate
  arguments:
    description: Further options for `check`, such as `--max-cost 5`.
    default: ""
  blame:
    description: Whether to find the lines that caused a block or a review, `true` or `false`.
    default: "false"
  name:
    description: Names the comment and the artifact. Each use in a repository needs its own.
    default: samecase
  comment:
    description: Whether to keep a comment on the pull request, `true` or `false`.
    default: "true"
  token:
    description: Fetches the history and writes the comment. The agent does not get it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, block, review or invalid; error for a mistake in the suite or the inputs.
    value: ${{ steps.publish.outputs.verdict }}
  reports:
    description: The folder with report.html, report.md, junit.xml and bundle.zip.
    value: ${{ steps.prepare.outputs.reports }}

# Inputs go through the environment alone, so that no shell reads them. With -I, Python imports
# nothing from the repository that is being checked.
runs:
  using: composite
  steps:
    - id: prepare
      name: Find the baseline
      shell: bash
      run: python3 -I "$GITHUB_ACTION_PATH/action/steps.py" prepare
      env:
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_TOKEN: ${{ inputs.token }}

    - id: restore
      name: Fetch stored model replies
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.replies }}
        key: samecase-replies/${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: samecase-replies/${{ inputs.name }}/

    - id: check
      name: Check
      shell: bash
      run: python3 -I "$GITHUB_ACTION_PATH/action/steps.py" check
      env:
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_BASELINE: ${{ steps.prepare.outputs.baseline || inputs.baseline }}
        INPUT_CANDIDATE: ${{ inputs.candidate }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_BLAME: ${{ inputs.blame }}
        INPUT_REPORTS: ${{ steps.prepare.outputs.reports }}

    # Also after a block, since the next commit repeats most of its requests.
    - id: save
      name: Keep model replies
      if: ${{ !cancelled() && steps.check.outputs.has_replies }}
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.replies }}
        key: samecase-replies/${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}

    - id: upload
      name: Upload the reports and the bundle
      if: ${{ !cancelled() && steps.prepare.outputs.reports }}
      continue-on-error: true # The verdict alone decides the job.
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.prepare.outputs.reports }}
        overwrite: true

    - id: publish
      name: Give the verdict
      if: ${{ !cancelled() && steps.prepare.outputs.reports }}
      shell: bash
      run: python3 -I "$GITHUB_ACTION_PATH/action/steps.py" publish
      env:
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_REPORTS: ${{ steps.prepare.outputs.reports }}
        INPUT_VERDICT: ${{ steps.check.outputs.verdict || steps.prepare.outputs.verdict }}
        INPUT_ARTIFACT: ${{ steps.upload.outputs.artifact-url }}
