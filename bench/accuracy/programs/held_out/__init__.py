"""Programs to score an estimator on once. docs/figures.md says which rules came after them."""

from . import documents, matter, senses

CASES = [*documents.CASES, *senses.CASES, *matter.CASES]
