"""What a transform is, and the operations that every task's transforms are made of."""
