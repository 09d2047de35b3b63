"""One run: build, pre-train, fine-tune, evaluate, report."""
