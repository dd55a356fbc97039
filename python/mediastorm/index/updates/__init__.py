"""Updates of tags, and deletes by a filter. docs/design.md says why they wait."""
