"""Looking at and acting on a lab or a deployment. The commands and the inspector share this."""
