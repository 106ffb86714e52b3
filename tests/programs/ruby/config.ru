# A small shop in Sinatra.

require 'json'
require 'sinatra/base'

class Shop < Sinatra::Base
  def items(count) = (1..count).map { |n| { name: "item #{n * 7919 % 1000}", price: n * 1.5 } }

  get '/items/:id' do
    found = JSON.parse(JSON.generate(items(100))).sort_by { |item| item['name'] }
    erb '<% found.each do |item| %><li><%= Rack::Utils.escape_html(item["name"]) %><% end %>',
        locals: { found: found }
  end
end

run Shop
