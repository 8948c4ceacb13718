import fastensemble as fe
from tests.cuda.parity import classes_of, fit_both, make_table


def test_batches_and_binned_tables_give_the_hosts_model(cupy):
    X, signal = make_table(600)
    y = classes_of(signal, 2)
    batches = fe.Batches([(X[:250], y[:250]), (X[250:], y[250:])])
    fit_both(fe.GradientBoostingClassifier(n_estimators=2, max_leaf_nodes=4), batches)
    fit_both(fe.RandomForestClassifier(1, max_depth=3), fe.BinnedTable(batches)[::2])
