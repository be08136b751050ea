"""Hand poses: forward kinematics, contact, the forearm, gestures and grasp synthesis."""
