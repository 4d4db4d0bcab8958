FROM python:3.15-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/tokentee && /opt/tokentee/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim
COPY --from=build /opt/tokentee /opt/tokentee
ENV PATH=/opt/tokentee/bin:$PATH
USER 10001:10001
# tokentee.toml is read from here.
WORKDIR /app
EXPOSE 8000
ENTRYPOINT ["tokentee"]
CMD ["gateway", "--host", "0.0.0.0"]
