# The manual as a site. Build it with scripts/docs.
site_name: Onceward
site_description: A runtime for AI agents that take actions nobody can take back.
site_dir: target/docs/site

theme:
  name: material
  font: false # else each page fetches fonts from Google
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

hooks:
  - scripts/docs-site/hooks.py

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: README.md
  - Tutorials:
      - tutorials/protect-your-agent.md
      - tutorials/1-first-agent.md
      - tutorials/2-tools.md
      - tutorials/3-prompts-and-resources.md
      - tutorials/4-approval.md
      - tutorials/5-own-graph.md
      - tutorials/6-serving.md
      - tutorials/7-no-rust.md
  - How-to guides:
      - Keep your agent:
          - how-to/actions.md
          - how-to/python.md
          - how-to/python-frameworks.md
          - how-to/typescript.md
          - how-to/mcp.md
      - Write agents:
          - how-to/python-agents.md
          - how-to/python-teams.md
          - how-to/agents.md
          - how-to/prompts.md
          - how-to/memory.md
          - how-to/from-langgraph.md
      - Call services:
          - how-to/services.md
          - how-to/import.md
          - how-to/news.md
          - how-to/budgets.md
          - how-to/sequences.md
      - Test:
          - how-to/testing.md
          - how-to/crash-test.md
      - Operate:
          - how-to/console.md
          - how-to/approvers.md
          - how-to/operations.md
          - how-to/upgrading.md
  - Reference:
      - reference/guarantees.md
      - reference/glossary.md
      - reference/languages.md
      - reference/config.md
      - reference/tools.md
      - reference/models.md
      - reference/commands.md
      - reference/operator-commands.md
      - reference/api.md
      - reference/protocols.md
      - reference/auth.md
      - reference/stores.md
      - reference/limits.md
      - reference/performance.md
  - Internals:
      - internals/architecture.md
      - internals/format.md
      - internals/releasing.md
