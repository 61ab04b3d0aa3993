-- Grows expression trees, differentiates them and prints the results to strings.
local scale = tonumber(arg[1])
math.randomseed(1)

local function grow(depth)
  if depth == 0 then return { value = math.random(2) == 1 and "x" or math.random(99) } end
  return { operator = math.random(2) == 1 and "+" or "*", grow(depth - 1), grow(math.random(depth) - 1) }
end

local function derive(tree)
  if tree.value then return { value = tree.value == "x" and 1 or 0 } end
  local left, right = derive(tree[1]), derive(tree[2])
  if tree.operator == "+" then return { operator = "+", left, right } end
  return { operator = "+", { operator = "*", left, tree[2] }, { operator = "*", tree[1], right } }
end

local function show(tree)
  if tree.value then return tostring(tree.value) end
  return "(" .. show(tree[1]) .. tree.operator .. show(tree[2]) .. ")"
end

local kept, length = {}, 0
for _ = 1, 4000 * scale do
  local tree = derive(grow(7))
  kept[math.random(1000 * scale)] = tree
  length = length + #show(tree)
end
print(length)
