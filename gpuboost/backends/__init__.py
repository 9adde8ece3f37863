"""The devices that train and predict, behind one protocol."""
