"""Classical statistics: inference without a penalty, selection, diagnostics and evaluation."""
