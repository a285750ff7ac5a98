"""Whether uncertainty helps with what it is used for: referral, novelty, shift and choice."""
