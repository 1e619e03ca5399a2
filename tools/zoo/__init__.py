"""Models of many kinds, at full size and tiny, to hold Sirocco to eager on."""
