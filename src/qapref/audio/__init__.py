"""Audio file resolution, decoding, downmixing, validation and augmentation."""
