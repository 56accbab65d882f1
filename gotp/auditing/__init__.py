"""An auditor's work beyond a verdict: signed reports, drift in files, and looking into an attestation."""
