"""The nightly job: baselines, confirmation, notification, and the calibration of its rule."""
