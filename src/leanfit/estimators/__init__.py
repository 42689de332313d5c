"""The scikit-learn face: encode, choose members, train, combine."""
