"""Voice activity detection, segmentation and acoustic statistics."""
