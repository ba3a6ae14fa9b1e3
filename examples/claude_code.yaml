# Judges each turn of Claude Code from its own spans: a turn that edits code owes a passing test
# run after its last edit. See docs/frameworks/claude-code.md. This one is for Python and pytest;
# change the patterns to fit your project.
workflows:
  - name: claude_code
    parent: claude_code.interaction
    timeout: 8h
    branches:
      - id: edit
        required: false
        match:
          - {name: "*Edit", attributes: {file_path: "*.py"}}
          - {name: Write, attributes: {file_path: "*.py"}}
          - {name: Bash, attributes: {full_command: "*sed -i*.py"}}
      - id: tests
        required_if: edit
        after: edit
        # Not just "*pytest*", which `pip install pytest` would match.
        match:
          - {name: Bash, attributes: {bash_argv0: pytest}}
          - {name: Bash, attributes: {full_command: "*bin/pytest*"}}
          - {name: Bash, attributes: {full_command: "*-m pytest*"}}
          - {name: Bash, attributes: {full_command: "*run pytest*"}}
          - {name: Bash, attributes: {full_command: "*&& pytest*"}}
          - {name: Bash, attributes: {full_command: "*; pytest*"}}
          - {name: Bash, attributes: {full_command: "*\npytest*"}}
          - {name: Bash, attributes: {full_command: "*timeout * pytest*"}}
          - {name: Bash, attributes: {full_command: "*PYTHONPATH=* pytest*"}}
        # `pytest | tail` exits 0 whatever pytest did, so its output must show the pass.
        check: >-
          !attributes["full_command"].matches("(?s)pytest.*[|;\n]")
          || (result.matches("[0-9]+ passed") && !result.matches("[0-9]+ (failed|error)"))
