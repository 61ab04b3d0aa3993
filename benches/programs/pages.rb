# Renders records to pages of markup, keeps the recent ones in a cache, and scans them for links.
scale = Integer(ARGV[0])
random = Random.new(1)
cache = {}
links = 0

(5000 * scale).times do |number|
  records = Array.new(5 + random.rand(20)) do |row|
    { id: number * 100 + row, title: 'title ' * (1 + random.rand(20)), tags: Array.new(random.rand(8)) { |i| "tag-#{i}" } }
  end
  rows = records.map { |record| "<li><a href='/#{record[:id]}'>#{record[:title].upcase}</a>#{record[:tags].join(', ')}</li>" }
  page = "<ul>#{rows.join("\n")}</ul>"
  links += page.scan(/href='[^']*'/).size
  cache[number] = [records, page]
  cache.shift if cache.size > 2000 * scale
end
puts links, cache.sum { |_, (_, page)| page.size }
