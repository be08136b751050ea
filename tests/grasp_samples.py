"""Selection of test samples from a store."""


def find_visible_grasp(store):
    """Return the first sample of `store` with a held object and at least 15 visible joints."""
    return next(
        sample
        for sample in store
        if sample.object and sample.object.held and sum(hand.visible.sum() for hand in sample.hands.values()) >= 15
    )
