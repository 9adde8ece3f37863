"""The boosting loop, and what prepares, steers and ends it."""
