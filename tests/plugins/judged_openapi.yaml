# One operation for each way to write a request that openapi-core can read.
openapi: 3.0.3
info: {title: Judged, version: "1"}
paths:
  /shelves/{shelf}/books/{ids}:
    parameters:
      - {name: shelf, in: path, required: true, schema: {type: string}}
      - {name: ids, in: path, required: true, schema: {type: array, items: {type: integer}}}
    get:
      operationId: parameters
      parameters:
        - {name: shelf, in: query, required: true, schema: {type: string}}
        - {name: exact, in: query, required: true, schema: {type: boolean}}
        - {name: tag, in: query, required: true, schema: &texts {type: array, items: {type: string}}}
        - {name: joined, in: query, required: true, explode: false, schema: *texts}
        - {name: piped, in: query, required: true, style: pipeDelimited, explode: false, schema: *texts}
        - name: filter
          in: query
          required: true
          style: deepObject
          explode: true
          schema: &author {type: object, required: [author], properties: {author: {type: string}}}
        - {name: where, in: query, required: true, content: {application/json: {schema: *author}}}
        - {name: X-Reason, in: header, required: true, schema: {type: string}}
        - {name: visit, in: cookie, required: true, schema: {type: string}}
      responses: &done {"204": {description: Done.}}
  /books:
    post:
      operationId: json
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Book"}}}
      responses: *done
    put:
      operationId: form
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [title, pages, tags]
              properties: {title: {type: string}, pages: {type: integer}, tags: *texts}
      responses: *done
  /covers:
    post:
      operationId: multipart
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [caption, image]
              properties: {caption: {type: string}, image: {type: string, format: binary}}
      responses: *done
    put:
      operationId: binary
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses: *done
  /notes:
    post:
      operationId: text
      requestBody:
        required: true
        content: {text/plain: {schema: {type: string}}}
      responses: *done
components:
  schemas:
    Book:
      allOf:
        - type: object
          required: [id, title]
          properties:
            id: {type: integer, readOnly: true}
            title: {type: string}
        - type: object
          required: [price]
          properties:
            subtitle: {type: string, nullable: true}
            price: {oneOf: [{type: integer}, {type: string, enum: [free]}]}
            sequel: {$ref: "#/components/schemas/Book"}
