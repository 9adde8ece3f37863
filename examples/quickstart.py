"""Trains on the breast cancer table that scikit-learn ships, and scores held-out rows."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = GPUBoostClassifier().fit(X_train, y_train)

print(f"trained on   {model.device_}")
print(f"accuracy     {model.score(X_test, y_test):.3f}")
print(f"log loss     {log_loss(y_test, model.predict_proba(X_test)):.3f}")
print(f"fingerprint  {model.booster_.fingerprint()}")
