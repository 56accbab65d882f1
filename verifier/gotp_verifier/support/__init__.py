"""What every layer needs: errors, limits, bounded reads and the shape of a progress report."""
