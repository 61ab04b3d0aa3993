# Builds events, takes them through JSON and back, and sums them up by user.
[range(20000 * $scale)
  | {id: ., user: "user-\(. * 7919 % 2003)", path: "/shop/\(. % 37)/item/\(. % 911)", tags: [range(. % 5) | "tag-\(.)"]}]
| tojson | fromjson
| map(. + {parts: (.path | split("/"))})
| group_by(.user)
| map({user: .[0].user, events: length, tags: (map(.tags[]) | unique), shops: (map(.parts[2]) | unique | length)})
| [length, (map(.events + .shops + (.tags | length)) | add)]
