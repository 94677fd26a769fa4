"""Images, animations and videos of clips, with the detected people drawn on them."""
