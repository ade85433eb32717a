"""The ops that series are made of. Each makes one artefact from those of other ops."""
