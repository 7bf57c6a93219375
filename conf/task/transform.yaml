# Calls such as change_color(obj1, red), in any order.
name: transform
