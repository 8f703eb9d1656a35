name: gfxsmith
description: Install or build ROCm software for AMD GPUs, with the built wheels in GitHub's cache.

inputs:
  components:
    description: Split at spaces. By default those in gfxsmith.toml.
  arch:
    description: What to build for, such as gfx942. A runner with no GPU needs this, or locks.
  out:
    description: A directory for wheels and their index. With it, nothing is installed.
  locked:
    description: true or false. By default true where there is a gfxsmith.lock.
  cache:
    description: A shared cache, which is a directory, or an http(s) or s3 URL.
  time-limit:
    description: Such as 5h. The build then stops with status 7, and the next run goes on.
  github-cache:
    description: Whether to keep wheels and kernel objects in GitHub's cache.
    default: "true"
  python-version:
    description: The Python that runs gfxsmith, and that an environment gets if it fits.
    default: "3.12"
  working-directory:
    description: The directory of gfxsmith.toml.
    default: .

outputs:
  status:
    description: gfxsmith's exit status.
    value: ${{ steps.run.outputs.status }}
  environment:
    description: The environment's directory, after an install.
    value: ${{ steps.run.outputs.environment }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: prepare
      name: Install gfxsmith, and ask it for the cache key
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_COMPONENTS: ${{ inputs.components }}
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_LOCKED: ${{ inputs.locked }}
        INPUT_CACHE: ${{ inputs.cache }}
      run: bash "$GITHUB_ACTION_PATH/installer/action.sh" prepare

    - id: restore
      if: inputs.github-cache == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.prepare.outputs.paths }}
        key: ${{ steps.prepare.outputs.key }}
        restore-keys: |
          ${{ steps.prepare.outputs.key }}-
          ${{ steps.prepare.outputs.prefix }}

    - id: run
      name: Run gfxsmith
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMPONENTS: ${{ inputs.components }}
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_LOCKED: ${{ inputs.locked }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_TIME_LIMIT: ${{ inputs.time-limit }}
        INPUT_KEY: ${{ steps.prepare.outputs.key }}
        INPUT_PATHS: ${{ steps.prepare.outputs.paths }}
      run: bash "$GITHUB_ACTION_PATH/installer/action.sh" run

    # Also after a failure or status 7, so that finished work is never done again.
    - id: save
      if: >-
        inputs.github-cache == 'true' && steps.run.outputs.key != ''
        && steps.run.outputs.key != steps.restore.outputs.cache-matched-key
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.prepare.outputs.paths }}
        key: ${{ steps.run.outputs.key }}

    - id: finish
      name: End with gfxsmith's status
      shell: bash
      env:
        INPUT_STATUS: ${{ steps.run.outputs.status }}
      run: exit "$INPUT_STATUS"
