"""The workbench: from labelled texts to a pack that carries its own evidence."""
