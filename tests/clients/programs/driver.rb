# The short program for the Ruby driver. Version 2.5 has no transactions.
require 'mongo'
require 'stringio'

def expect(actual, expected)
  raise "expected #{expected.inspect}, got #{actual.inspect}" unless actual == expected
end

Mongo::Logger.logger.level = Logger::FATAL
client = Mongo::Client.new(ARGV[0], database: 'ruby')
people = client[:people]

people.insert_one(_id: 1, name: 'Ada', visits: 1)
expect people.update_one({ name: 'Ada' }, { '$inc' => { visits: 1 } }).modified_count, 1
expect people.find(_id: 1).first, { '_id' => 1, 'name' => 'Ada', 'visits' => 2 }
expect people.delete_one(_id: 1).deleted_count, 1
puts 'crud'

client[:rows].insert_many((0...1000).map { |n| { n: n } })
expect client[:rows].find.sort(n: 1).map { |row| row[:n] }, (0...1000).to_a
puts 'bulk'

bucket = client.database.fs
content = 'photo' * 140_000
download = StringIO.new
bucket.download_to_stream(bucket.upload_from_stream('photo', StringIO.new(content)), download)
expect download.string, content
puts 'gridfs'

stream = people.watch
people.insert_one(_id: 2, name: 'Grace')
expect stream.first[:fullDocument], { '_id' => 2, 'name' => 'Grace' }
puts 'change stream'
