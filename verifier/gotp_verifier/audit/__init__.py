"""Log proofs, summaries, drift alarms, bundles and transcripts."""
