"""Every feature beside its peer in one process, on data that no kernel was tuned to."""

import os

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
