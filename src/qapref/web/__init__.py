"""What every page and plot shares: templates, the stylesheet, audio players and the figure style."""
