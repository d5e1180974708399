"""Select features for the median progression of diabetes, among ten and all their products.

The data are from Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
"""

import jax
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures

import smoothjax as sj


def main():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X = PolynomialFeatures(include_bias=False).set_output(transform="pandas").fit_transform(X)
    loss, lasso = sj.Quantile(0.5), sj.L1(1.0, standardize=True)

    result = sj.cross_validate(X, y, loss, lasso, folds=10)
    pivotal = sj.pivotal_strength(jax.random.key(0), X, 0.5, standardize=True)
    for rule, fit in {
        "least held-out loss": result.fit,
        "one standard error": result.fit_1se,
        "pivotal": sj.fit(X, y, loss, penalty=pivotal * lasso),
    }.items():
        chosen = ", ".join(X.columns[fit.coef != 0])
        print(f"{rule}, strength {fit.penalty.strength:.3f}: {chosen}")
    result.plot().savefig("selection.png", dpi=100)


if __name__ == "__main__":
    main()
