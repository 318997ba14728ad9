"""Plain typed data that every layer above shares: errors, evidence, outcomes and the events of a run."""
