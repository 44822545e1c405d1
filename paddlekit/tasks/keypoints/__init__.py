"""Named points on objects, such as the joints of an animal or the tip of a needle."""
