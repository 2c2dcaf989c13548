"""The main job: from a confidential file to the most useful safe release."""
