"""The ops behind a pipeline's expressions: what a formula can do, and the specs of the calls that run one."""
