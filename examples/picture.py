"""Draws the README's picture from flights.csv. It needs pandas and the `plot` extra.

python examples/picture.py docs/picture.png
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib import pyplot
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostClassifier, plotting

flights = pd.read_csv(Path(__file__).with_name("flights.csv"))
delayed = flights.pop("delayed").map({"yes": "late", "no": "in time"})
X, X_test, y, y_test = train_test_split(flights, delayed, random_state=0)

model = GPUBoostClassifier().fit(X, y)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
figure.get_layout_engine().set(wspace=0.06)
plotting.plot_shap_summary(model, X_test, max_features=8, max_rows=600, ax=left)
plotting.plot_observed_rate(model, X_test, y_test, ax=right)
right.set_title(right.get_title(), pad=22)  # level with the other, which is above a legend
figure.savefig(sys.argv[1], dpi=100)
