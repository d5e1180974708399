"""The caller's inputs, and the sum over blocks of rows: dense, sparse, streamed or sharded."""
