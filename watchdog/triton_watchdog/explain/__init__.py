"""From verdicts and observations to findings: sentences, evidence and remedies."""
