"""The sentences that give the reason for each finding. Nothing reads them back."""
