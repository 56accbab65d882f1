"""Research instruments. Each stands alone, on the workbench, the engine and `gotp.stats`."""
