"""One HTML file for a run or an ablation, with its tables and figures as files beside it."""
